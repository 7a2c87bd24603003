// The Teensy Audio Library's graph of nodes, and its core. Each read of the console lets one block pass.
#pragma once
#include <vector>

#include "plant.h"

#define F_CPU 600000000
#define AudioMemory(blocks) printf("%.0f Hz, blocks of %d\n", (double)AUDIO_SAMPLE_RATE_EXACT, AUDIO_BLOCK_SAMPLES)
enum { AUDIO_INPUT_LINEIN };
static uint32_t I2S1_TCR1, I2S1_RCR1;
static void delayMicroseconds(unsigned) {}
struct audio_block_t {
    int16_t data[AUDIO_BLOCK_SAMPLES];
    int users;
};
struct AudioStream;
static std::vector<AudioStream *> nodes;
static audio_block_t pool[8];  // a leak soon empties it

struct AudioStream {
    AudioStream(unsigned char, audio_block_t **) { nodes.push_back(this); }
    virtual void update() = 0;
    audio_block_t *inputs[2] = {}, **outputs[2] = {};

    static audio_block_t *allocate()
    {
        for (auto &block : pool) {
            if (!block.users) return block.users = 1, &block;
        }
        abort();
    }
    static void release(audio_block_t *block) { block->users--; }
    void transmit(audio_block_t *block, unsigned char index) { (*outputs[index] = block)->users++; }
    audio_block_t *receiveReadOnly(unsigned index)
    {
        audio_block_t *block = inputs[index];
        inputs[index] = nullptr;
        return block;
    }
};

struct AudioConnection {
    AudioConnection(AudioStream &from, int output, AudioStream &to, int input) { from.outputs[output] = &to.inputs[input]; }
};

struct AudioInputI2S : AudioStream {
    AudioInputI2S() : AudioStream(0, nullptr) {}
    void update() override
    {
        audio_block_t *left = allocate(), *right = allocate();
        for (unsigned n = 0; n < AUDIO_BLOCK_SAMPLES; n++) plant_read_inputs(n, left->data + n, right->data + n);
        transmit(left, 0), transmit(right, 1), release(left), release(right);
    }
};

struct AudioOutputI2S : AudioStream {
    AudioOutputI2S() : AudioStream(2, nullptr) {}
    void update() override
    {
        audio_block_t *left = receiveReadOnly(0), *right = receiveReadOnly(1);
        for (unsigned n = 0; n < AUDIO_BLOCK_SAMPLES; n++) plant_write_outputs(left->data[n], right->data[n]);
        release(left), release(right);
    }
};

struct AudioControlSGTL5000 {
    void enable() {}
    void inputSelect(int) {}
    void adcHighPassFilterDisable() {}
};

static struct {
    int availableForWrite() { return 1; }
    size_t write(uint8_t byte) { return putchar(byte), 1; }
    int read()
    {
        for (auto node : nodes) node->update();
        return plant_take_key();
    }
} Serial;

void setup(), loop();
int main()
{
    for (setup();;) loop();
}
