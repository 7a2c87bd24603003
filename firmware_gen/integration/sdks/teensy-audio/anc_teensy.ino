// The controller as a node of the Teensy Audio Library, on a Teensy 4.0 with the SGTL5000 audio shield.
//
//   LINE IN left    reference microphone     LINE OUT left    loudspeaker 1
//   LINE IN right   error microphone         LINE OUT right   loudspeaker 2
//
// The console is the USB serial port; example.h has its keys. The core and the libraries must be compiled with the
// build_flags of platformio.ini, also in the Arduino IDE: a #define here would not reach them.
#include <AudioStream.h>
#include <control_sgtl5000.h>
#include <input_i2s.h>
#include <output_i2s.h>

#include <anc.h>

#include "example.h"

static_assert(AUDIO_SAMPLE_RATE_EXACT == ANC_SAMPLE_RATE_HZ && AUDIO_BLOCK_SAMPLES == TIMED_BLOCK_SAMPLES,
              "The filters are for another rate or block size. Compile with the build_flags of platformio.ini.");
static_assert(F_CPU >= TIMED_CLOCK_HZ, "The controller was timed at a faster clock.");

#if TIMED_STATE_ORIGIN == 0x20200000
DMAMEM
#endif
app_memory_t app_memory;

class Canceller : public AudioStream {
public:
    Canceller() : AudioStream(2, queue) {}

private:
    void update() override
    {
        audio_block_t *reference = receiveReadOnly(0), *error = receiveReadOnly(1);

        if (reference && error) {
            int16_t drive[AUDIO_BLOCK_SAMPLES * ANC_SPEAKERS];
            example_process_audio(reference->data, error->data, drive, AUDIO_BLOCK_SAMPLES);
            fix_latency();
            for (int speaker = 0; speaker < ANC_SPEAKERS; speaker++) transmit_drive(drive, speaker);
        }
        if (reference) release(reference);
        if (error) release(error);
    }

    // The output takes half a block at a time, and a block that misses its DMA slot delays all later ones. So the first
    // block is late on purpose. The delay is then the board file's, and does not change when the controller starts.
    void fix_latency()
    {
        if (!started) delayMicroseconds(600000u * AUDIO_BLOCK_SAMPLES / ANC_SAMPLE_RATE_HZ);
        started = true;
    }

    void transmit_drive(const int16_t *drive, int speaker)
    {
        audio_block_t *block = allocate();

        if (!block) return;
        for (int n = 0; n < AUDIO_BLOCK_SAMPLES; n++) block->data[n] = drive[n * ANC_SPEAKERS + speaker];
        transmit(block, (unsigned char)speaker);
        release(block);
    }

    audio_block_t *queue[2];
    bool started = false;
};

// Nodes run in the order of their definitions. Any other order adds a block of delay.
AudioInputI2S microphones;
Canceller canceller;
AudioOutputI2S loudspeakers;
AudioConnection reference_cord(microphones, 0, canceller, 0), error_cord(microphones, 1, canceller, 1);
AudioConnection left_cord(canceller, 0, loudspeakers, 0), right_cord(canceller, 1, loudspeakers, 1);
AudioControlSGTL5000 codec;

static int read_byte(void *)
{
    return Serial.read();
}

static bool write_byte(void *, uint8_t byte)
{
    return Serial.availableForWrite() > 0 && Serial.write(byte) == 1;
}

void setup()
{
    const anc_line_t line = {read_byte, write_byte, nullptr};

    example_init(&line);  // Canceller gets no blocks before AudioMemory

    // The FIFOs' watermarks. Newer versions of the library keep some 20 samples more in them.
    I2S1_TCR1 = 1;
    I2S1_RCR1 = 1;

    codec.enable();
    codec.inputSelect(AUDIO_INPUT_LINEIN);
    codec.adcHighPassFilterDisable();  // the controller blocks DC itself, with a phase response that the design models
    AudioMemory(16);
}

void loop()
{
    example_poll();
}
