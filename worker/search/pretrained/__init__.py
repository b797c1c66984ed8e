"""`auto` on a space of pretrained backbones, where work is cached and much is known beforehand."""
