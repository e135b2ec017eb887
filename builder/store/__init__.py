"""What is kept between builds, and the digests by which it is found again."""
