"""The class folder, and the plug-ins that its nbgrader_config.py names."""
