// Parses with expat, in slices that a seed chooses, and prints every event.
//
// It trusts every length, pointer and handle that the library gives it. Usage: parser FIRST_SEED COUNT
#include <expat.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char document[] =
    "<?xml version='1.0' encoding='wide'?><!DOCTYPE a [<!ELEMENT a (b|(c,d*))+><!ATTLIST a x CDATA 'default'>"
    "<!ENTITY inner 'text'><!ENTITY outer SYSTEM 'outer.xml'><!NOTATION n PUBLIC 'p'>]>"
    "<a xmlns:p='urn:p' y='1' p:z='2'><!--note--><?target data?>&inner;\x80\x41<![CDATA[<raw>]]>&outer;<b/></a>";

// What each parser's handlers get.
typedef struct {
    XML_Parser parser;
    char *name;
} context;

static const char *shown(const char *text) { return text ? text : "(none)"; }

static void start(void *data, const char *name, const char **attributes) {
    context *own = data;
    int specified = XML_GetSpecifiedAttributeCount(own->parser), offset, size;
    printf("%s <%s line %lu", own->name, name, XML_GetCurrentLineNumber(own->parser));
    for (int index = 0; index < specified || attributes[index]; index += 2)
        printf(" %s%s=%s", index < specified ? "" : "default ", attributes[index], attributes[index + 1]);
    const char *input = XML_GetInputContext(own->parser, &offset, &size);
    printf(" at %.*s %d\n", input && offset < size, input ? input + offset : "", XML_GetUserData(own->parser) == data);
}
static void end(void *data, const char *name) { printf("%s </%s\n", ((context *)data)->name, name); }
static void text(void *data, const char *bytes, int length) { fwrite(bytes, 1, length, stdout); }
static void instruction(void *data, const char *target, const char *rest) {
    printf("? %zu %zu\n", strlen(target), strlen(rest));
}
static void space(void *data, const char *prefix, const char *uri) {
    printf("xmlns %s %s\n", shown(prefix), shown(uri));
}

static void entity(void *data, const char *name, int is_parameter, const char *value, int length, const char *base,
                   const char *system, const char *public, const char *notation) {
    printf("entity %s %.*s %s %s %s\n", name, value ? length : 0, shown(value), shown(base), shown(system),
           shown(notation));
}

static void print_model(const XML_Content *model) {
    printf("(%d %d %s", model->type, model->quant, model->type == XML_CTYPE_NAME ? model->name : "");
    for (unsigned index = 0; index < model->numchildren; index++) print_model(&model->children[index]);
    printf(")");
}
static void element(void *data, const char *name, XML_Content *model) {
    print_model(model);
    XML_FreeContentModel(((context *)data)->parser, model);
}

static int convert(void *data, const char *bytes) { return *(int *)data + bytes[1]; }
static int encoding(void *data, const char *name, XML_Encoding *info) {
    for (int byte = 0; byte < 256; byte++) info->map[byte] = byte < 128 ? byte : -2;
    *(int *)(info->data = malloc(sizeof(int))) = *(int *)data;
    info->convert = convert, info->release = free;
    return XML_STATUS_OK;
}

static int external(XML_Parser parser, const char *inherited, const char *base, const char *system,
                    const char *public) {
    context *child = malloc(sizeof *child);
    *child = (context){XML_ExternalEntityParserCreate(parser, inherited, NULL), strdup(shown(system))};
    int status = child->parser && XML_GetUserData(child->parser) == XML_GetUserData(parser);
    if (status) XML_SetUserData(child->parser, child), status = XML_Parse(child->parser, "<c>child</c>", 12, 1);
    XML_ParserFree(child->parser), free(child->name), free(child);
    return status;
}

int main(int count, char **arguments) {
    int first_character = 0x3000;
    for (int seed = atoi(arguments[1]), last = seed + atoi(arguments[2]); seed < last; seed++) {
        char base[16];
        snprintf(base, sizeof base, "%d", seed);
        context *own = malloc(sizeof *own);
        XML_Parser parser = XML_ParserCreateNS(NULL, 1 + seed % 31);
        *own = (context){parser, "main"};
        if (!parser) {
            free(own);
            continue;
        }
        XML_SetHashSalt(parser, seed + 1), XML_SetBase(parser, base), XML_SetUserData(parser, own);
        XML_SetElementHandler(parser, start, end), XML_SetCharacterDataHandler(parser, text);
        XML_SetProcessingInstructionHandler(parser, instruction), XML_SetStartNamespaceDeclHandler(parser, space);
        XML_SetEntityDeclHandler(parser, entity), XML_SetElementDeclHandler(parser, element);
        XML_SetDefaultHandlerExpand(parser, text), XML_SetExternalEntityRefHandler(parser, external);
        XML_SetUnknownEncodingHandler(parser, encoding, &first_character);
        int status = XML_STATUS_OK, size = sizeof document - 1, step = 1 + seed * 37 % 300;
        for (int at = 0; at < size && status == XML_STATUS_OK; at += step) {
            int length = at + step < size ? step : size - at;
            char *room = seed % 2 ? XML_GetBuffer(parser, length) : NULL;
            status = room ? memcpy(room, document + at, length), XML_ParseBuffer(parser, length, at + length == size)
                          : XML_Parse(parser, document + at, length, at + length == size);
        }
        printf("%s %d %s\n", shown(XML_GetBase(parser)), XML_GetErrorCode(parser),
               status == XML_STATUS_OK ? "right" : "wrong");
        // Nothing may reach the handlers' data from here on.
        free(own);
        XML_ParserFree(parser);
    }
}
