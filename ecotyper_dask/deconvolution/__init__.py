"""From bulk tissue to each cell type's fraction and expression."""
