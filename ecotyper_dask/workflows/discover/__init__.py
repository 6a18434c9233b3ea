"""Discovery from single cells, bulk tissue, pre-sorted profiles and labels."""
