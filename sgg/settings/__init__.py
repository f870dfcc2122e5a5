"""The typed sections of `params.yaml`; reading and overriding them."""
