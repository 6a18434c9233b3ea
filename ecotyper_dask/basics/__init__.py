"""BASiCS (Vallejos et al. 2015; Eling et al. 2018): how variable each gene is among cells."""
