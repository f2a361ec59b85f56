"""Text generation on top of streams: `ferrule.TextGenerator` and `ferrule chat`."""
