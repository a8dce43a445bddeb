"""What makes a call or an effect happen once: the recording, prices and budgets."""
