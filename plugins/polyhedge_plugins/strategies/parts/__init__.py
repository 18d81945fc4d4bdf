"""Estimators, updates and samplers that strategies share."""
