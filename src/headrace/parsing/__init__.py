"""Reading text, tables, XML and JSON, however they were saved."""
