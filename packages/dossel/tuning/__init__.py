"""What a sweep may try, what it tries next, and the record of its trials."""
