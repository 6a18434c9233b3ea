# ecotyper-dask discover bulk -c configs/discover_bulk.yml
# The settings show their defaults. The R program's config_discovery_bulk.yml works too.
matrix: tpm.txt
output: DiscoveryOutput
fractions: Carcinoma_Fractions # Or Lymphoma_Fractions, or a table of samples × cell types.
expression_type: RNA-seq # Or Affymetrix, or Other.
restarts: 50
max_states: 20
cophenetic: 0.95
