"""What the pipeline keeps of earlier events: tags, history, tallies and episodes. See `past`."""
