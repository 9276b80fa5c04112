"""What every other part rests on: errors, paths, and the settings of models."""
