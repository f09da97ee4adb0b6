#include "workload.h"
#include <sodium.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const size_t SIZE = training ? 300001 : 1 << 20;
    unsigned char *message = (unsigned char *)prose(SIZE), *sealed = buffer(SIZE + 16);
    unsigned char key[64] = {training ? 3 : 1}, nonce[12] = {2}, public_key[32], secret_key[64], signature[64];
    CHECK(sodium_init() >= 0);
    double start = cpu_seconds();
    for (int round = 0; round < 8; round++) {
        crypto_aead_chacha20poly1305_ietf_encrypt(sealed, NULL, message, SIZE, NULL, 0, NULL, nonce, key);
        crypto_generichash(key, 64, sealed, SIZE, NULL, 0);
        crypto_hash_sha256(key, sealed, SIZE);
        crypto_sign_seed_keypair(public_key, secret_key, key);
        for (int size = 0; size < (training ? 25 : 40); size++) {
            crypto_sign_detached(signature, NULL, message, size, secret_key);
            CHECK(crypto_sign_verify_detached(signature, message, size, public_key) == 0);
            CHECK(crypto_scalarmult(key, signature, public_key) == 0);
        }
    }
    return finish(start, key, sizeof key);
}
