"""What the pages of studies and analyses share: their frame, their charts and tables for print."""
