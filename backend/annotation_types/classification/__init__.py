"""Classification of whole tasks: the Choices, Taxonomy and Rating tags."""
