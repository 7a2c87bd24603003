/* The measuring library's commands.
 *
 *   'I'  describe  replies with JSON
 *   'R'  read      replies with `count` bytes of the memory, from the offset `value`
 *   'P'  play      at the gain `value`; the data is speaker:1 first_input:1 input_count:1 period_count:1
 *   'D'  render the drive at the gain `value`      'L'  record      'X'  stop      'S'  no operation
 *
 * All but 'I' and 'R' reply with the status: busy:4 job_tag:4 clipped_inputs:4 late_sample_count:4.
 */
#include "anc_remote.h"

#include "anc_jobs.h"

/* Returns false if the request starts no job. */
static bool start_job(anc_t *anc, const anc_link_t *link)
{
    const anc_link_request_t *request = &link->request;
    const uint8_t *data = (const uint8_t *)request->data;
    const anc_playback_t playback = {request->value, data[0], data[1], data[2], data[3]};

    if (request->command == 'P') return link->data_bytes == 4 && anc_start_playback(anc, &playback);
    return request->command == 'D' ? anc_render_drive(anc, request->value) : anc_start_recording(anc);
}

static void reply_with_status(anc_remote_t *remote, const anc_t *anc)
{
    uint32_t *status = remote->link.request.data;

    status[0] = anc_is_busy(anc);
    status[1] = anc->job_tag;
    status[2] = anc->clipped_inputs;
    status[3] = remote->late_sample_count;
    anc_link_reply(&remote->link, ANC_LINK_OK, status, 4 * sizeof *status);
}

static anc_link_result_t run_command(anc_remote_t *remote, anc_t *anc)
{
    anc_link_t *link = &remote->link;
    const anc_link_request_t *request = &link->request;

    switch (request->command) {
    case 'I': anc_link_reply(link, ANC_LINK_OK, anc_description, sizeof anc_description); return ANC_LINK_OK;
    case 'R':
        if (request->value > sizeof anc->memory || request->count > sizeof anc->memory - request->value) {
            return ANC_LINK_INVALID;
        }
        anc_link_reply(link, ANC_LINK_OK, anc->memory.bytes + request->value, request->count);
        return ANC_LINK_OK;
    case 'P':
    case 'D':
    case 'L':
        /* A repeated request finds its own job running. */
        if (anc_is_busy(anc) ? anc->job_tag != request->tag : !start_job(anc, link)) return ANC_LINK_INVALID;
        anc->job_tag = request->tag;
        break;
    case 'X': anc->is_stopping = true; break;
    case 'S': break;
    default: return ANC_LINK_UNSUPPORTED;
    }
    reply_with_status(remote, anc);
    return ANC_LINK_OK;
}

void anc_remote_poll(anc_remote_t *remote, anc_t *anc)
{
    if (!anc_link_poll(&remote->link)) return;
    const anc_link_result_t result = anc ? run_command(remote, anc) : ANC_LINK_STOPPED;
    if (result != ANC_LINK_OK) anc_link_reply(&remote->link, result, NULL, 0);
}
