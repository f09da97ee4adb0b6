/* OpenSSL chooses its own kernels, for what a TLS server does: ciphers, hashes and the two halves of an RSA signature. */
#include "workload.h"
#include <openssl/bn.h>
#include <openssl/evp.h>

/* An odd number of 1024 bits, whose first byte is `top`. */
static BIGNUM *number(unsigned char top) {
    unsigned char bytes[128] = {top};
    for (int at = 1; at < 128; at++) bytes[at] = next_random() | (at == 127);
    return BN_bin2bn(bytes, sizeof bytes, NULL);
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const int size = training ? 5000 : 16384;
    unsigned char *record = (unsigned char *)prose(size), key[64] = {training}, nonce[12] = {2};
    CHECK(OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL));
    EVP_CIPHER *ciphers[] = {EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL), EVP_CIPHER_fetch(NULL, "ChaCha20-Poly1305", NULL)};
    EVP_MD *hashes[] = {EVP_MD_fetch(NULL, "SHA256", NULL), EVP_MD_fetch(NULL, "SHA512", NULL)};
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    BIGNUM *p = number(0xf1), *q = number(0xe3), *exponent = number(0xc5), *x = number(0x80), *y = number(0x81);
    BN_CTX *scratch = BN_CTX_new();
    double start = cpu_seconds();
    for (int round = 0; round < 80; round++) {
        for (int i = 0, written; i < 80; i++) {
            CHECK(EVP_EncryptInit_ex(context, ciphers[i % 2], NULL, key, nonce));
            CHECK(EVP_EncryptUpdate(context, record, &written, record, size) && EVP_EncryptFinal_ex(context, record, &written));
            CHECK(EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, key));
        }
        for (int i = 0; i < 10; i++) CHECK(EVP_Digest(record, size, record, NULL, hashes[i % 2], NULL));
        CHECK(BN_mod_exp_mont_consttime_x2(x, x, exponent, p, NULL, y, y, exponent, q, NULL, scratch));
        CHECK(BN_bn2binpad(x, record + 64, 128) == 128 && BN_bn2binpad(y, record + 192, 128) == 128);
    }
    return finish(start, record, size);
}
