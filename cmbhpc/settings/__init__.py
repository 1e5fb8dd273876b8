"""One typed tree of settings: `schema` defines it, `layers` builds it from files and options."""
