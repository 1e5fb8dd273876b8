"""One file a command. Stages wire the layers below to a run folder."""
