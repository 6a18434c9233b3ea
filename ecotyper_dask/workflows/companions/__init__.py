"""Clustering, embedding, metagenes and variability."""
