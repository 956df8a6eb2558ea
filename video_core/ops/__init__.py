"""Operations on frames and on videos that need no model of ours."""
