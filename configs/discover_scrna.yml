# ecotyper-dask discover scrna -c discover_scrna.yml
# Any option can be a key, spelt as in Python. Flags override this file. Values are the defaults.
matrix: atlas.h5ad
output: DiscoveryOutput
cell_type: # the annotation's column, if it is not found by name
sample:
filter_genes: cell type specific # or "no filter", or a number
max_cells: 2500 # drawn from each type to find its states; every cell is labelled
restarts: 50
max_states: 20
cophenetic: 0.975
rank_rule: bounded # "last" is the R program's rule
ranks: {} # such as {Fibroblasts: 6}
ecotype_p: 0.05
seed: 0
