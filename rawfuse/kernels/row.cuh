// Keeps vectors aligned in a RAGGED row, one that starts or ends between them. Its body is whole aligned vectors, and
// the few values on either side are loose: the first members of a team take one each.

static_assert(!RAGGED || TEAM >= 2 * VECTOR - 2);

struct Body {
  Index begin, end;

  template <class T> static DEV Body of(const T* row, Index length) {
    Index begin = RAGGED ? -(size_t(row) / sizeof(T)) % VECTOR : 0;
    return {begin, RAGGED ? begin + (length - begin) / VECTOR * VECTOR : length};
  }

  // The column of a member's loose value. It has none if that is past the row's end.
  DEV Index loose(Index member) const { return member < begin ? member : end + (member - begin); }
};
