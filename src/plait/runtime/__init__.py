"""What running code needs: settings, machine code, workers and buffers. Generates nothing."""
