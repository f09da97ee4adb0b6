// LevelDB on files in memory: writes, a compaction on its own thread, look-ups and a scan.
#include "workload.h"
#include <leveldb/db.h>
#include <leveldb/env.h>
#include <leveldb/filter_policy.h>
#include <leveldb/helpers/memenv.h>
#include <memory>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *words = prose(1 << 16);
    const int count = training ? 10000 : 16000;
    auto key = [&] { return (training ? "order/" : "user:") + std::to_string(next_random() % count * 7919); };
    leveldb::Options options;
    options.env = leveldb::NewMemEnv(leveldb::Env::Default());
    options.filter_policy = leveldb::NewBloomFilterPolicy(10);
    options.create_if_missing = true;
    leveldb::DB *database;
    std::string results, value;
    double start = cpu_seconds();
    CHECK(leveldb::DB::Open(options, "/database", &database).ok());
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < count; i++) {
            uint32_t number = next_random();
            leveldb::Slice text(words + number % 60000, number % (training ? 150 : 90));
            CHECK((i % 10 ? database->Put({}, key(), text) : database->Delete({}, key())).ok());
        }
        database->CompactRange(nullptr, nullptr);
        for (int i = 0; i < count; i++)
            if (database->Get({}, key(), &value).ok()) results += value.substr(0, 2);
    }
    std::unique_ptr<leveldb::Iterator> entry(database->NewIterator({}));
    for (entry->SeekToFirst(); entry->Valid(); entry->Next()) results += entry->key().ToString();
    return finish(start, results.data(), results.size());
}
