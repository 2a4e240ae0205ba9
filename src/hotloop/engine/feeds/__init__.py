"""How data reaches a program: tables on the device, and the graphs that gather a batch from them."""
