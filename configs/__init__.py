"""Built-in configs, installed as `sgs.configs`."""
