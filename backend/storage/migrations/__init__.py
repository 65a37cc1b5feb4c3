"""Upgrades of the formats that earlier releases wrote. No other package knows of those formats."""
