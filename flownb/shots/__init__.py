"""Shots: the labelled examples that a prompt step shows its model before each prompt."""
