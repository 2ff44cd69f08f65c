"""The layouts of annotation files: delimited tables, JSON and pickles."""
