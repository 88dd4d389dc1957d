long loop_in_c(long count) {
    volatile long done = 0;
    while (done < count)
        done++;
    return done;
}
