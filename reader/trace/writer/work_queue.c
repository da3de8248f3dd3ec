#include "reader/trace/writer/work_queue.h"

#include <string.h>

static void *work_through(void *argument)
{
    struct work_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (queue->jobs.count || !queue->is_closing) {
        if (!queue->jobs.count) {
            pthread_cond_wait(&queue->wake, &queue->lock);
            continue;
        }
        struct job job = queue->jobs.items[0];
        vector_remove(&queue->jobs, 0);
        pthread_mutex_unlock(&queue->lock);
        queue->work(queue->context, &job);
        size_t size = job.bytes.count;
        vector_deinit(&job.bytes);
        pthread_mutex_lock(&queue->lock);
        queue->bytes -= size;
        pthread_cond_signal(&queue->done);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

int work_queue_start(struct work_queue *queue)
{
    pthread_mutex_init(&queue->lock, NULL);
    pthread_cond_init(&queue->wake, NULL);
    pthread_cond_init(&queue->done, NULL);
    int failure = pthread_create(&queue->thread, NULL, work_through, queue);
    queue->is_running = !failure;
    return failure;
}

void work_queue_drain(struct work_queue *queue)
{
    if (!queue->is_running)
        return;
    pthread_mutex_lock(&queue->lock);
    while (queue->bytes)
        pthread_cond_wait(&queue->done, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

void work_queue_finish(struct work_queue *queue)
{
    if (!queue->is_running)
        return;
    pthread_mutex_lock(&queue->lock);
    queue->is_closing = true;
    pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->thread, NULL);
    vector_deinit(&queue->jobs);
    queue->is_running = false;
}

void work_queue_add(struct work_queue *queue, buffer *bytes, uint64_t number, bool is_urgent)
{
    pthread_mutex_lock(&queue->lock);
    queue->bytes += bytes->count;
    size_t at = is_urgent ? 0 : queue->jobs.count;
    vector_push(&queue->jobs, (struct job){0});
    memmove(queue->jobs.items + at + 1, queue->jobs.items + at,
            (queue->jobs.count - 1 - at) * sizeof(struct job));
    queue->jobs.items[at] = (struct job){*bytes, number};
    pthread_cond_signal(&queue->wake);
    pthread_mutex_unlock(&queue->lock);
    *bytes = (buffer){0};
}
