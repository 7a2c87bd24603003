// The controller in libDaisy's audio callback, on a Daisy Seed.
//
//   Audio in 1   reference microphone     Audio out 1   loudspeaker 1
//   Audio in 2   error microphone         Audio out 2   loudspeaker 2
//
// The console is the USB serial port; example.h has its keys. The LED is on while the controller runs.
#include <cmath>
#include <cstring>

#include "daisy_seed.h"

#include "edge_anc_dsp.h"
#include "example.h"

using daisy::AudioHandle;
using daisy::UsbHandle;
using Rate = daisy::SaiHandle::Config::SampleRate;

// memory.lds lists the parts of the library that run from RAM.
struct Copy {
    const char *from;
    char *to;
    size_t bytes;
};
extern "C" const Copy library_copies[], library_copies_end[];

app_memory_t app_memory;
static daisy::DaisySeed seed;
static volatile uint8_t received[256], read_index, write_index;  // the indices wrap with the buffer
// One buffer fills while the port sends the other.
static uint8_t unsent[2][512];
static size_t unsent_count;
static int filling_index;

static int16_t to_sample(float value)
{
    return (int16_t)ea_ssat((int32_t)std::lrint(value * 32768.0f), 16);
}

static void audio_callback(AudioHandle::InputBuffer in, AudioHandle::OutputBuffer out, size_t sample_count)
{
    int16_t reference[TIMED_BLOCK_SAMPLES] = {}, error[TIMED_BLOCK_SAMPLES] = {};
    int16_t drive[TIMED_BLOCK_SAMPLES * ANC_SPEAKERS];

    for (size_t n = 0; n < sample_count; n++) {
        reference[n] = to_sample(in[0][n]);
        error[n] = to_sample(in[1][n]);
    }
    example_process_audio(reference, error, drive, sample_count);
    for (size_t n = 0; n < sample_count; n++) {
        for (size_t s = 0; s < 2; s++) out[s][n] = s < ANC_SPEAKERS ? drive[n * ANC_SPEAKERS + s] / 32768.0f : 0.0f;
    }
}

static void receive_bytes(uint8_t *bytes, uint32_t *count)
{
    for (uint32_t i = 0; i < *count && (uint8_t)(write_index + 1) != read_index; i++) {
        received[write_index] = bytes[i];
        write_index = (uint8_t)(write_index + 1);
    }
}

static int read_byte(void *)
{
    if (read_index == write_index) return -1;
    const uint8_t byte = received[read_index];
    read_index = (uint8_t)(read_index + 1);
    return byte;
}

static bool write_byte(void *, uint8_t byte)
{
    if (unsent_count == sizeof unsent[0]) return false;
    unsent[filling_index][unsent_count++] = byte;
    return true;
}

// It never blocks on the host, which would delay the mute key.
static void send_bytes()
{
    if (!unsent_count) return;
    if (seed.usb_handle.TransmitInternal(unsent[filling_index], unsent_count) == UsbHandle::Result::OK) {
        filling_index = !filling_index;
        unsent_count = 0;
    }
}

static void load_library()
{
    for (const Copy *copy = library_copies; copy != library_copies_end; copy++) {
        if (copy->to != copy->from) std::memcpy(copy->to, copy->from, copy->bytes);
    }
    SCB_CleanDCache();
    SCB_InvalidateICache();
}

int main()
{
    const anc_line_t line = {read_byte, write_byte, nullptr};

    seed.Init(TIMED_CLOCK_HZ > 400000000);
    load_library();
    example_init(&line);
    seed.usb_handle.Init(UsbHandle::FS_INTERNAL);
    seed.usb_handle.SetReceiveCallback(receive_bytes, UsbHandle::FS_INTERNAL);
    seed.SetAudioSampleRate(ANC_SAMPLE_RATE_HZ == 16000   ? Rate::SAI_16KHZ
                            : ANC_SAMPLE_RATE_HZ == 32000 ? Rate::SAI_32KHZ
                                                          : Rate::SAI_48KHZ);
    seed.SetAudioBlockSize(TIMED_BLOCK_SAMPLES);
    seed.StartAudio(audio_callback);

    for (;;) {
        seed.SetLed(example_poll());
        send_bytes();
    }
}
