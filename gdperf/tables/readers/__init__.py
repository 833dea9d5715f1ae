"""Readers for CSV, Parquet and workbook files."""
