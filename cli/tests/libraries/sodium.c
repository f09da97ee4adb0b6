#include "sample.h"
#include <sodium.h>

enum { SIZE = 100001 };

int main(void) {
    static unsigned char sealed[SIZE + 64], digest[64], public_key[32], secret_key[64];
    unsigned char *text = sample(SIZE), *key = text + 100, *nonce = text + 200;
    unsigned long long size;
    CHECK(sodium_init() == 0);
    printf("assembly: %d%d\n", sodium_runtime_has_avx2(), crypto_aead_aes256gcm_is_available());

    crypto_secretbox_easy(sealed, text, SIZE, nonce, key);
    report("xsalsa20", sealed, SIZE + 16);
    crypto_aead_chacha20poly1305_ietf_encrypt(sealed, &size, text, SIZE, NULL, 0, NULL, nonce, key);
    report("chacha20", sealed, size);
    crypto_aead_aes256gcm_encrypt(sealed, &size, text, SIZE, NULL, 0, NULL, nonce, key);
    report("aes-gcm", sealed, size);
    crypto_generichash(digest, 64, text, SIZE, key, 32);
    report("blake2b", digest, 64);
    CHECK(crypto_scalarmult(digest, key, nonce) == 0);
    report("x25519", digest, 32);
    CHECK(crypto_pwhash(digest, 64, "password", 8, nonce, 2, 1 << 20, crypto_pwhash_ALG_ARGON2ID13) == 0);
    report("argon2", digest, 64);
    crypto_sign_seed_keypair(public_key, secret_key, key);
    crypto_sign_detached(digest, NULL, text, SIZE, secret_key);
    CHECK(crypto_sign_verify_detached(digest, text, SIZE, public_key) == 0);
    report("ed25519", digest, 64);
    sodium_free(sodium_malloc(100));
}
