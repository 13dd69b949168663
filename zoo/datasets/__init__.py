"""The built-in datasets. Reach them by name, through `zoo.load`."""

from zoo_core import Register, hookimpl

_BY_TASK = {
    "action recognition": {
        "kinetics400": "Kinetics-400: 400 classes of ten-second clips",
        "kinetics600": "Kinetics-600: 600 classes of ten-second clips",
        "kinetics700": "Kinetics-700: 700 classes of ten-second clips",
        "ucf101": "UCF101: 101 classes of short clips",
        "hmdb51": "HMDB51: 51 classes of clips, most from films",
        "ssv2": "Something-Something V2: 174 things that hands do to objects",
        "epic-kitchens-100": "EPIC-KITCHENS-100: first-person actions, as verb and noun",
        "charades": "Charades: home videos, each with several of 157 actions",
    },
    "action detection": {"ava": "AVA: people's boxes and actions at keyframes of films"},
    "events and audio": {
        "thumos14": "THUMOS14: when each of 20 sports actions happens in untrimmed videos",
        "qvhighlights": "QVHighlights: the moments that match a query, and their saliency",
        "vggsound": "VGGSound: ten-second clips of 309 kinds of sound",
    },
    "video and text": {
        "activitynet-captions": "ActivityNet Captions: a sentence for each segment of a video",
        "msr-vtt": "MSR-VTT: web clips with 20 captions each",
        "msvd": "MSVD: short web clips with about 40 captions each",
    },
    "video and language": {
        "video-mme": "Video-MME: questions on videos of up to an hour, with subtitles",
        "mvbench": "MVBench: questions in 20 tasks of understanding time",
        "next-qa": "NExT-QA: questions on why and when things happen",
        "longvideobench": "LongVideoBench: questions on moments in long videos, with subtitles",
    },
    "forgery detection": {
        "faceforensics": "FaceForensics and FaceForensics++: real and manipulated faces",
        "celeb-df": "Celeb-DF: real and face-swapped videos of celebrities",
        "dfdc": "The Deepfake Detection Challenge: real and altered videos of actors",
    },
    "segmentation": {
        "davis": "DAVIS 2016 and 2017: a mask of each object in every frame",
        "youtube-vos": "YouTube-VOS and MOSE: masks of objects in clips from the web",
        "sa-v": "SA-V: overlapping masks of objects and their parts, from Segment Anything 2",
    },
    "tracking and 3D": {
        "mot17": "MOT17, MOT20 and DanceTrack: a box and an id for each person in every frame",
        "realestate10k": "RealEstate10K: walks through houses, with the camera of every frame",
    },
    "robots and world models": {
        "lerobot": "LeRobot v2 and v3: episodes of cameras, states and actions",
        "mario-actions": "Game frames with the action of each, for world models",
    },
    "your own data": {
        "chat": "Conversations about videos and images, for video-language models",
        "clips": "Your own table of videos, or segments of them, with labels",
        "t2v": "Videos with captions, for text-to-video training",
        "unified": "A table of videos, GIFs, images and audio, as DiffSynth-Studio has it",
        "video-folder": "Every video and folder of frames under a root",
    },
}


@hookimpl
def register_datasets(register: Register) -> None:
    for task, datasets in _BY_TASK.items():
        for name, summary in datasets.items():
            function = name.replace("-", "_")
            module = "kinetics" if name.startswith("kinetics") else function
            register(name, f"{__name__}.{module}:{function}", summary=summary, task=task)
    summary = "What zoo.cache stored: latents, features and scores, with no media"
    register("cache", "zoo._stored.cached.opening:cached", summary=summary, task="your own data")
