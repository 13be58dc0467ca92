"""Einstein sums."""
