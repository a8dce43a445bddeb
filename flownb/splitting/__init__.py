"""Splits long texts and long lists at places that their content chooses, so that an edit changes few of the parts."""
