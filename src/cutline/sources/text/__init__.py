"""What is particular to CSV and spreadsheets: dialects, and text that stands for numbers and dates."""
