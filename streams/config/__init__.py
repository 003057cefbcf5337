"""The records of the settings that belong to no domain, and the loader of all settings."""
