"""What the laws of trees, matchings and cuts have in common."""
