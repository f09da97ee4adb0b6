#include "sample.h"
#include <openssl/bn.h>
#include <openssl/evp.h>

/* What OpenSSL's assembly has learnt of the processor. The shared library hides it. */
__attribute__((weak)) extern unsigned OPENSSL_ia32cap_P[4];

enum { SIZE = 65536 };
static unsigned char *text, output[SIZE + 64];

static void sign_and_verify(const char *what, EVP_PKEY *key, const EVP_MD *digest) {
    EVP_MD_CTX *signer = EVP_MD_CTX_new(), *checker = EVP_MD_CTX_new();
    size_t size = sizeof output;
    CHECK(EVP_DigestSignInit(signer, NULL, digest, NULL, key) == 1);
    CHECK(EVP_DigestSign(signer, output, &size, text, SIZE) == 1);
    CHECK(EVP_DigestVerifyInit(checker, NULL, digest, NULL, key) == 1);
    printf("%s verifies: %d\n", what, EVP_DigestVerify(checker, output, size, text, SIZE));
}

int main(void) {
    text = sample(SIZE);
    const char *digests[] = {"MD5", "SHA1", "SHA256", "SHA512", "SHA3-256", "BLAKE2b512", NULL};
    for (const char **name = digests; *name; name++) {
        size_t size;
        CHECK(EVP_Q_digest(NULL, *name, NULL, text, SIZE, output, &size));
        report(*name, output, size);
    }
    const char *ciphers[] = {"AES-128-CBC", "AES-256-CTR", "AES-256-GCM", "AES-128-XTS", "AES-128-OCB",
                             "ChaCha20-Poly1305", "CAMELLIA-128-CBC", NULL};
    for (const char **name = ciphers; *name; name++) {
        EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
        int size, rest;
        CHECK(EVP_EncryptInit(context, EVP_CIPHER_fetch(NULL, *name, NULL), text + 100, text + 200));
        CHECK(EVP_EncryptUpdate(context, output, &size, text, SIZE) && EVP_EncryptFinal(context, output + size, &rest));
        size += rest;
        if (EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, 16, output + size) > 0) size += 16;
        report(*name, output, size);
    }
    for (int bytes = 64; bytes <= 512; bytes *= 2) {
        BIGNUM *power = BN_new(), *modulus = BN_bin2bn(text, bytes, NULL), *base = BN_bin2bn(text + 999, bytes - 1, NULL);
        BN_set_bit(modulus, 0);
        BN_set_bit(modulus, 8 * bytes - 1);
        CHECK(BN_mod_exp_mont_consttime(power, base, modulus, modulus, BN_CTX_new(), NULL));
        report("power", output, BN_bn2bin(power, output));
    }
    sign_and_verify("RSA", EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)1024), EVP_sha256());
    sign_and_verify("P-256", EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"), EVP_sha256());
    sign_and_verify("Ed25519", EVP_PKEY_Q_keygen(NULL, NULL, "ED25519"), NULL);
    if (OPENSSL_ia32cap_P) printf("assembly: %u%u\n", OPENSSL_ia32cap_P[1] >> 25 & 1, OPENSSL_ia32cap_P[2] >> 5 & 1);
}
