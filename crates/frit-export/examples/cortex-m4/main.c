/* Runs a model that was exported as model.c on each input in the host's inputs.bin, and writes outputs.bin. */
#include "host.h"
#include "model.h"

static model_input input[MODEL_INPUT_SIZE];
static model_output output[MODEL_OUTPUT_SIZE];

static int fail(const char *message)
{
    host_print(message);
    return 1;
}

int main(void)
{
    static const char from[] = "inputs.bin", to[] = "outputs.bin";
    const int inputs = host_open(from, sizeof from - 1, HOST_READ), outputs = host_open(to, sizeof to - 1, HOST_WRITE);
    if (inputs < 0 || outputs < 0)
        return fail("cannot open inputs.bin and outputs.bin\n");

    size_t missing;
    while ((missing = host_read(inputs, input, sizeof input)) == 0) {
        if (model_run(input, MODEL_INPUT_SIZE, output, MODEL_OUTPUT_SIZE) != MODEL_OK)
            return fail("the model refused its buffers\n");
        if (host_write(outputs, output, sizeof output) != 0)
            return fail("cannot write outputs.bin\n");
    }
    return missing == sizeof input ? 0 : fail("inputs.bin ends within an input\n");
}
