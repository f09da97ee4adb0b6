// A big C++ library: messages filled by reflection, and taken through the wire format, the text format and JSON.
#include "workload.h"
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>

using namespace google::protobuf;

EMBED(schema, "protobuf.proto");
EMBED(training_schema, "protobuf-train.proto");

static void fill(Message *message, const char *words, int depth) {
    const Reflection *access = message->GetReflection();
    for (int index = 0; index < message->GetDescriptor()->field_count(); index++) {
        const FieldDescriptor *field = message->GetDescriptor()->field(index);
#define PUT(Type, value) \
    (field->is_repeated() ? access->Add##Type(message, field, value) : access->Set##Type(message, field, value))
        for (int left = field->is_repeated() ? next_random() % 6 : 1; left > 0; left--) {
            uint32_t number = next_random();
            switch (field->cpp_type()) {
            case FieldDescriptor::CPPTYPE_INT32: PUT(Int32, number >> number % 31); break;
            case FieldDescriptor::CPPTYPE_UINT64: PUT(UInt64, uint64_t{number} << number % 20); break;
            case FieldDescriptor::CPPTYPE_DOUBLE: PUT(Double, number % 10000 / 8.0); break;
            case FieldDescriptor::CPPTYPE_BOOL: PUT(Bool, number % 2); break;
            case FieldDescriptor::CPPTYPE_ENUM: PUT(EnumValue, number % 3); break;
            case FieldDescriptor::CPPTYPE_STRING: PUT(String, std::string(words + number % 60000, number % 31)); break;
            default:
                if (depth == 0) break;
                fill(field->is_repeated() ? access->AddMessage(message, field) : access->MutableMessage(message, field), words, depth - 1);
            }
        }
    }
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *words = prose(1 << 16), *source = training ? training_schema : schema;
    double start = cpu_seconds();
    io::ArrayInputStream stream(source, strlen(source));
    io::Tokenizer tokens(&stream, nullptr);
    FileDescriptorProto file;
    CHECK(compiler::Parser().Parse(&tokens, &file));
    file.set_name("schema.proto");
    DescriptorPool pool;
    DynamicMessageFactory factory;
    const Message *prototype = factory.GetPrototype(pool.BuildFile(file)->message_type(0));
    std::string results;
    for (int round = 0; round < (training ? 60 : 150); round++) {
        std::unique_ptr<Message> message(prototype->New()), copy(prototype->New());
        fill(message.get(), words, 3);
        for (int i = 0; i < 8; i++) CHECK(copy->ParseFromString(message->SerializeAsString()));
        std::string text, json;
        CHECK(TextFormat::PrintToString(*copy, &text) && TextFormat::ParseFromString(text, copy.get()));
        CHECK(util::MessageToJsonString(*copy, &json).ok() && util::JsonStringToMessage(json, copy.get()).ok());
        CHECK(util::MessageDifferencer::Equals(*message, *copy));
        results += json;
    }
    return finish(start, results.data(), results.size());
}
