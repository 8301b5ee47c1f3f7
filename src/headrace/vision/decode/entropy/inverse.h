/* One pass of the inverse DCT, with every constant and every rounding that libjpeg's accurate path has.
 * Its includer defines vectors of 16-bit `Pairs` and of 32-bit `Sums`, and the five operations on them. */

/* The inverse DCT of Loeffler, Ligtenberg and Moschytz in 13-bit fixed point, multiplied out. */
VECTORS INLINE void inverse_8(Pairs v04, Pairs v26, Pairs v13, Pairs v57, int shift, Sums out[8]) {
    const Sums half = each(1 << (shift - 1));
    Sums sum = plus(weigh(v04, 8192, 8192), half), gap = plus(weigh(v04, 8192, -8192), half);
    Sums outer = weigh(v26, 10703, 4433), inner = weigh(v26, 4433, -10704);
    Sums even[4] = {plus(sum, outer), plus(gap, inner), minus(gap, inner), minus(sum, outer)};
    Sums odd[4] = {plus(weigh(v13, 11363, 9633), weigh(v57, 6437, 2260)),
                   plus(weigh(v13, 9633, -2259), weigh(v57, -11362, -6436)),
                   plus(weigh(v13, 6437, -11362), weigh(v57, 2261, 9633)),
                   plus(weigh(v13, 2260, -6436), weigh(v57, 9633, -11363))};
    for (int i = 0; i < 4; i++) {
        out[i] = shifted(plus(even[i], odd[i]), shift);
        out[7 - i] = shifted(minus(even[i], odd[i]), shift);
    }
}

/* Each of these results is the mean of two, or four, of those eight. */
VECTORS INLINE void inverse_reduced(Pairs v04, Pairs v26, Pairs v13, Pairs v57, int side, int shift, Sums out[8]) {
    shift += side == 4 ? 1 : 2;
    Sums mean = weigh(v04, 16384, 0), even[2], odd[2];
    if (side == 2) mean = plus(mean, mean);
    even[0] = even[1] = plus(mean, each(1 << (shift - 1)));
    odd[0] = odd[1] = plus(weigh(v13, 29692, -10426), weigh(v57, 6967, -5906));
    if (side == 4) {
        Sums outer = weigh(v26, 15137, -6270);
        even[0] = plus(even[0], outer), even[1] = minus(even[1], outer);
        odd[0] = plus(weigh(v13, 20995, 7373), weigh(v57, -4926, -4176));
        odd[1] = plus(weigh(v13, 8697, -17799), weigh(v57, 11893, -1730));
    }
    for (int i = side; i < 8; i++) out[i] = each(0);
    for (int i = 0; i < side / 2; i++) {
        out[i] = shifted(plus(even[i], odd[i]), shift);
        out[side - 1 - i] = shifted(minus(even[i], odd[i]), shift);
    }
}

VECTORS INLINE void inverse_half(Pairs v04, Pairs v26, Pairs v13, Pairs v57, int side, int shift, Sums out[8]) {
    if (side == 8)
        inverse_8(v04, v26, v13, v57, shift, out);
    else
        inverse_reduced(v04, v26, v13, v57, side, shift, out);
}

/* Each side gets its own copy of the statement, in which `known_side` is a constant. */
#define WITH_SIDE(value, statement) if (side == value) { enum { known_side = value }; statement; }
#define FOR_EACH_SIDE(statement) WITH_SIDE(8, statement) WITH_SIDE(4, statement) WITH_SIDE(2, statement) WITH_SIDE(1, statement)
