"""What a word is, and what a placeholder is. Every stage that reads text agrees on both."""
