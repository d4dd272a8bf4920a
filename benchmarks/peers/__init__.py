"""The tools that sync_platform is compared with, one module each."""
