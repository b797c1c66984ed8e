"""Opens what users give: folders, archives, tables and array files."""
