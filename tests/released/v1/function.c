int first_difference(const unsigned char *secret, const unsigned char *guess) {
    return secret[0] == guess[0] ? secret[1] != guess[1] : 2;
}
