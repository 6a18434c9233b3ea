# ecotyper-dask recover visium -c recover_visium.yml
# Any option can be a key, spelt as in Python. Flags override this file. Values are the defaults.
model: Carcinoma
matrix: [slide_a, slide_b] # Space Ranger folders or AnnData files
fractions: [slide_a_fractions.tsv, slide_b_fractions.tsv]
output: RecoveryOutput
gene_map:
z_score: false
